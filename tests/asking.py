"""Short ways to ask through the session, for tests."""

import numpy as np
from PIL import Image

from vlmcli.images import as_source, probe
from vlmcli.planning.admission import Workload
from vlmcli.procedures import choosing, running
from vlmcli.session.items import placeholder_image
from vlmcli.session.request import question
from vlmcli.session.runner import Runner
from vlmcli.settings.config import load_settings


def noise(size=(112, 84), seed=0):
    """Coloured blocks, which survive scaling."""
    blocks = np.random.default_rng(seed).integers(0, 256, (6, 8, 3), np.uint8)
    return Image.fromarray(blocks).resize(size, Image.Resampling.NEAREST)


def runner_for(files, workload=None, plan_only=False, **options):
    settings = load_settings(files.options | {"threads": 1, "max_tokens": 6} | options)
    return Runner(settings, workload or Workload(), plan_only=plan_only)


def request(runner, images=(), prompt="What?", **options):
    infos = [placeholder_image(image) if isinstance(image, str) else probe(as_source(image))[0] for image in images]
    return question(infos, prompt, runner.settings.updated(options))


def ask(files, images=(), prompt="What?", **options):
    with runner_for(files, **options) as runner:
        return running.run(runner, request(runner, images, prompt))


def plan(files, images=(), prompt="What?", **options):
    """An image may be a size, as in "640x480"."""
    with runner_for(files, plan_only=True, **({"max_tokens": None} | options)) as runner:
        return choosing.plan(runner, request(runner, images, prompt))


def scores(record):
    """The likeliest first tokens' log probabilities; the request needs `top_logprobs`."""
    return [entry.logprob for entry in record.logprobs[0].top]
