"""What a build is given to run: models, shapes, inputs and conformance cases."""
