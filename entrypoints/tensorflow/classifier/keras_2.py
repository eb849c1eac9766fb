"""Makes tf.keras Keras 2, whatever the job's tag. Import it before TensorFlow.

smdebug cannot read Keras 3's tensors, and the SavedModel is served without Keras.
"""

import importlib.util
import os

if importlib.util.find_spec("tf_keras"):
    os.environ["TF_USE_LEGACY_KERAS"] = "1"
