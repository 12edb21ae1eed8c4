"""Workloads, devices and the worker that measures a build."""
