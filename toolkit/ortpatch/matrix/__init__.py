"""What joins the stages: `matrix.yaml`, builds, runs and bisection."""
