"""Built-in architectures. Each maps normalized images to logits with standard Keras layers."""
