"""SageMaker's operations. Each Create is a translation to the platform's own work."""
