"""Watches a program from inside, writes down what its models ask of cuDNN, and replays that."""
