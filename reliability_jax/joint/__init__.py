"""The log-joint: a model and its data as one pytree."""

from reliability_jax.joint._build import log_joint
from reliability_jax.joint._joint import LogJoint

__all__ = ["LogJoint", "log_joint"]
