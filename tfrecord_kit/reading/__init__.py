"""tf.data pipelines: order, decode, augment, batch."""
