"""What every image holds, and what it must not."""

import pytest

from sagedock.images.catalogue import JOBS, Image
from sagedock.images.certificates import host_certificates
from support import image_checks
from support.containers import Container, output_of
from support.selection import OLDER_IN_CI, every_row, sample_rows


@pytest.fixture(params=JOBS)
def image(request, framework, version, image_of):
    image_of(framework, request.param, version)
    return Image(framework, request.param, version=version)


@sample_rows()
def test_every_listed_package_imports_for_any_user(framework, inference_image):
    image_checks.check_imports(Image.named(inference_image))


@pytest.mark.rarely_changed
def test_every_module_of_the_training_toolkit_imports(image_of):
    script = """
import importlib, pkgutil, sys, sagemaker_training.environment
assert "boto3" not in sys.modules, "it would delay every job"
for module in pkgutil.walk_packages(sagemaker_training.__path__, "sagemaker_training."):
    print(importlib.import_module(module.name).__name__.partition(".")[2])
"""
    imported = output_of(image_of("chainer", "training"), ["python", "-c", script]).split()
    assert {"entry_point", "files", "mpi", "smdataparallel", "torch_distributed"} < set(imported)


@pytest.mark.rarely_changed
def test_the_aws_command_copies_a_file(image_of, bucket, s3_server):
    bucket.put_object(Key="rows.csv", Body=b"1,2\n")
    command = [
        "aws",
        f"--endpoint-url={s3_server}",
        "s3",
        "cp",
        f"s3://{bucket.name}/rows.csv",
        "-",
    ]
    with Container(image_of("chainer", "inference"), command, ["--network=host"]) as container:
        assert (container.wait(), container.streams()[0]) == (0, b"1,2\n")


@sample_rows(among=["pytorch"])
def test_torchaudio_works_with_our_torch(inference_image):
    script = """
import torch, torchaudio
tone = torch.sin(2 * torch.pi * 1000 * torch.arange(8000) / 8000)
# lfilter must fall back to Python, since the compiled operators are removed.
kept = torchaudio.functional.lowpass_biquad(tone, 8000, 2000)
print(torchaudio.transforms.Spectrogram(400)(kept).mean(1).argmax().item() * 8000 / 400)
"""
    assert output_of(inference_image, ["python", "-c", script]) == "1000.0\n"


@sample_rows()
def test_pip_check_passes(inference_image):
    assert "No broken requirements" in output_of(inference_image, ["pip", "check"])


@every_row
def test_a_pair_shares_its_python_prefix(training_image, inference_image):
    image_checks.check_shared_prefix(training_image, inference_image)


@sample_rows("huggingface", among=["huggingface"])
def test_a_row_adds_one_layer_to_its_bases(framework, version, image_of):
    pair = [Image.named(image_of(framework, job, version)) for job in JOBS]
    assert len(set(map(image_checks.check_addition, pair))) == 1


@sample_rows(among=["huggingface"])
def test_transformers_decodes_audio_and_datasets_reads_files(inference_image):
    script = """
import datasets, io, numpy, soundfile
from transformers import Trainer  # after pyarrow, which must not load Debian's libstdc++
from transformers.pipelines.audio_utils import ffmpeg_read
soundfile.write(sound := io.BytesIO(), numpy.zeros(8000), 8000, format="FLAC")
open("/tmp/rows.csv", "w").write("text\\na\\nb\\n")
datasets.load_dataset("csv", data_files="/tmp/rows.csv").save_to_disk("/tmp/saved")
texts = datasets.load_from_disk("/tmp/saved")["train"]["text"]
print(len(ffmpeg_read(sound.getvalue(), 16000)), *texts)
"""
    options = ["--env=HF_DATASETS_OFFLINE=1"]
    assert output_of(inference_image, ["python", "-c", script], options).endswith("16000 a b\n")


@every_row
def test_labels_command_and_environment(image):
    image_checks.check_configuration(image)


@sample_rows("chainer", OLDER_IN_CI)
def test_the_version_tag_names_what_is_inside(image):
    image_checks.check_version_tag(image)


@every_row
def test_the_size_is_within_the_matrix_limit(image):
    image_checks.check_size(image)


@sample_rows("chainer")
def test_no_copy_cache_private_key_or_host_certificate(training_image):
    """The inference image is this one without a layer of Debian's packages."""
    image_checks.check_files(training_image)


@pytest.mark.rarely_changed
def test_the_survey_finds_what_is_planted(image_of):
    plant = """
        cp /usr/bin/bash /opt/copy
        mkdir /opt/.cache && touch /opt/.cache/wheel
        openssl req -x509 -newkey ed25519 -noenc -subj /CN=proxy -keyout /opt/proxy.key -out /opt/ca
        cat /opt/ca >>/etc/ssl/certs/ca-certificates.crt
        cp /mnt/bundle /opt/bundle.pem
    """
    mount = [f"--volume={host_certificates()}:/mnt/bundle:ro"]
    found = image_checks.survey(image_of("chainer", "inference"), plant, mount)
    assert ["/opt/copy", "/usr/bin/bash"] in map(sorted, found["copies"])
    assert found["caches"] == ["/opt/.cache/wheel"]
    assert found["keys"] == ["/opt/proxy.key"]
    assert found["added authorities"] == 1
    assert found["host bundles"] == ["/opt/bundle.pem"]


@sample_rows("chainer")
def test_programs_and_leftovers(image):
    survey = """
        for program in aws curl git jq unzip wget g++ java mpirun sshd; do
            command -v $program
        done
        find /root /tmp /var/cache/apt /var/lib/apt/lists /usr/local/share/ca-certificates \
            -type f ! -name .bashrc ! -name .profile ! -name lock
        find /etc /opt/sagedock /opt/python/lib/python3.??/site-packages/ts \
            -name 'ssh_host_*' -o -name '*host-certificates*' -o -name '*.jar' 2>/dev/null
        test -f /opt/sagedock/serving/sagedock_serving/__pycache__/main.*.pyc
    """
    found = output_of(image.name, ["sh", "-c", survey]).split()
    programs = ["aws", "curl", "git", "jq", "unzip", "wget"]
    programs += ["g++", "mpirun", "sshd"] if image.job == "training" else []
    assert [path.rpartition("/")[2] for path in found] == programs
