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
        # As TensorFlow Serving's own half_plus_two does.
        signatures["misdeclared"] = saved.regression_signature_def(examples, y)
        signatures["misdeclared"].inputs["inputs"].dtype = tf.float32.as_datatype_enum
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


def save_counter():
    """It answers with the sum of all that it has been sent, and is warmed up with 3 and 4."""
    module = tf.Module()
    module.total = tf.Variable(0.0)
    add = tf.function(
        lambda x: module.total.assign_add(tf.reduce_sum(x))[None],
        input_signature=[tf.TensorSpec([None], name="x")],
    )
    tf.saved_model.save(module, "counter", signatures=add)

    def field(number, data):
        return bytes([number << 3 | 2, len(data)]) + data

    Path("counter/assets.extra").mkdir()
    with tf.io.TFRecordWriter("counter/assets.extra/tf_serving_warmup_requests") as writer:
        for value in (3.0, 4.0):
            tensor = tf.make_tensor_proto([value]).SerializeToString()
            writer.write(field(6, field(1, field(2, field(1, b"x") + field(2, tensor)))))


save_keras()
save_tensorflow_1()
save_counter()
save_function("double", lambda x: 2 * x, tf.TensorSpec([None, 2], name="x"))
save_function("noise", lambda x: tf.random.uniform([1, 4]) + x, tf.TensorSpec([None], name="x"))
save_function(
    "mixed",
    lambda text, count: {"echo_bytes": text, "text": text, "next": count + 1},
    tf.TensorSpec([None], tf.string, name="text"),
    tf.TensorSpec([None], tf.int64, name="count"),
)
tf.saved_model.save(tf.Module(), "unsigned")
