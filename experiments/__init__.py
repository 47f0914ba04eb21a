"""Scripts that use jaxlearn through its public interface."""
