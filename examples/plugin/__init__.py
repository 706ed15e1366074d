"""A probe, a target and a model from outside the package. docs/tasks/extend.md runs them."""
