"""What the process that trainers are forked from does once, so that none of them has to."""

import gc

import torch._dynamo  # noqa: F401

import huygens.cli.main  # noqa: F401
import support.parallel_trainer  # noqa: F401

gc.freeze()  # or each collection in a trainer would copy all these pages
