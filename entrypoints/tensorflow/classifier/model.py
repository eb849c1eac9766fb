"""The network, and the SavedModel that serves it."""

from pathlib import Path

import tensorflow as tf

from common.dataset import Dataset

layers = tf.keras.layers


def build_model(data: Dataset, units: int) -> tf.keras.Model:
    """Build a small convolutional network from raw pixels to one score per class."""
    mean, deviation = data.pixel_statistics()
    images = tf.keras.Input(tuple(data.shape))
    features = layers.Rescaling(1 / deviation, offset=-mean / deviation)(images)

    # Each stage halves the image, until little enough is left for a dense layer.
    filters = 16
    while max(features.shape[1:3]) > 7:
        features = layers.Conv2D(filters, 3, padding="same", use_bias=False)(features)
        features = layers.MaxPool2D(padding="same")(features)
        features = layers.BatchNormalization(momentum=0.9)(features)
        features = layers.ReLU()(features)
        filters = min(2 * filters, 128)

    features = layers.Dense(units, activation="relu")(layers.Flatten()(features))
    return tf.keras.Model(images, layers.Dense(len(data.classes))(features))


def export_model(model: tf.keras.Model, data: Dataset, folder: Path) -> None:
    @tf.function(input_signature=[tf.TensorSpec(None, tf.float32, name="images")])
    def classify(images: tf.Tensor) -> dict[str, tf.Tensor]:
        # The signature names no shape, so that an image may be nested or a flat CSV row.
        images = tf.reshape(images, [tf.shape(images)[0], *data.shape])
        probabilities = tf.nn.softmax(model(images, training=False))
        labels = tf.argmax(probabilities, axis=1)
        return {
            "labels": labels,
            "classes": tf.gather(data.classes, labels),
            "probabilities": probabilities,
        }

    tf.saved_model.save(model, str(folder), signatures=classify)
