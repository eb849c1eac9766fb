"""Writes SavedModels of each kind into the working folder."""

from pathlib import Path

import numpy as np
import tensorflow as tf

v1 = tf.compat.v1


def save_function(name, function, *specs):
    module = tf.Module()
    module.serve = tf.function(function, input_signature=specs)
    tf.saved_model.save(module, name, signatures=module.serve)


def save_keras():
    """(a, b) to (a + b, a - b)."""
    model = tf.keras.Sequential([tf.keras.Input([2], name="x"), tf.keras.layers.Dense(2)])
    model.set_weights([np.array([[1, 1], [1, -1]]), np.zeros(2)])
    model.save("keras")
    model.save("keras.h5")


def save_tensorflow_1():
    """A reference variable, a table filled from an asset, and a signature for each method."""
    Path("words.txt").write_text("zero\none\ntwo\n")
    with tf.Graph().as_default(), v1.Session() as session:
        half = v1.Variable(0.5, use_resource=False)
        x = v1.placeholder(tf.float32, [None])
        word = v1.placeholder(tf.string, [None])
        line = tf.lookup.TextFileIndex
        words = tf.lookup.TextFileInitializer(
            "words.txt", tf.string, line.WHOLE_LINE, tf.int64, line.LINE_NUMBER
        )
        index = v1.lookup.StaticHashTable(words, -1).lookup(word)
        examples = v1.placeholder(tf.string, [None])
        number = tf.io.FixedLenFeature([], tf.float32)
        features = tf.io.parse_example(examples, {"x": number, "shift": number})
        y = features["x"] * half + features["shift"]
        classes = tf.tile([["up", "down"]], [tf.size(y), 1])
        saved = v1.saved_model
        signatures = {
            "serving_default": saved.predict_signature_def({"x": x}, {"y": x * half + 2}),
            "lookup": saved.predict_signature_def({"word": word}, {"word": word, "index": index}),
            "regress": saved.regression_signature_def(examples, y),
            "classify": saved.classification_signature_def(examples, classes, tf.stack([y, -y], 1)),
        }
        session.run(v1.global_variables_initializer())
        builder = saved.Builder("tensorflow-1")
        builder.add_meta_graph_and_variables(
            session,
            ["serve"],
            signatures,
            assets_collection=v1.get_collection(v1.GraphKeys.ASSET_FILEPATHS),
            main_op=v1.tables_initializer(),
        )
        builder.save()
    Path("words.txt").unlink()


save_keras()
save_tensorflow_1()
save_function("double", lambda x: 2 * x, tf.TensorSpec([None, 2], name="x"))
save_function("noise", lambda x: tf.random.uniform([1, 4]) + x, tf.TensorSpec([None], name="x"))
save_function(
    "mixed",
    lambda text, count: {"echo_bytes": text, "text": text, "next": count + 1},
    tf.TensorSpec([None], tf.string, name="text"),
    tf.TensorSpec([None], tf.int64, name="count"),
)
tf.saved_model.save(tf.Module(), "unsigned")
