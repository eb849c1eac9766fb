"""A local endpoint: what SageMaker's hosting service does around a serving container."""
