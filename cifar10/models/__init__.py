"""Networks of built-in Keras layers only, so that a saved model needs none of this package."""
