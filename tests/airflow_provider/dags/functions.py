"""Functions as people write them in a DAG's file. Each of `cases` must give the same anywhere."""

from __future__ import annotations

import contextlib
import dataclasses
import enum
import functools
import logging
import xml.dom.minidom
from collections import namedtuple
from typing import ClassVar

from airflow.sdk import Context, task

RATE, calls = 0.1, 0
Pair = namedtuple("Pair", "left right")
halve, negate = (lambda x: x / 2), (lambda x: -x)
log = logging.getLogger(__name__)


class Colour(enum.Enum):
    RED = 1


@dataclasses.dataclass
class Config:
    KIND: ClassVar[str] = "plain"
    layers: int = 2

    def grown(self):
        return Config(self.layers + factorial(3))


def scaler(factor):
    def scale(x):
        return x * factor

    return scale


def plus_one(function):
    def wrapper(*arguments):
        return function(*arguments) + 1

    return wrapper


@plus_one
def one():
    return 1


@plus_one
def ten():
    return 10


@functools.cache
def factorial(n):
    return n * factorial(n - 1) if n else 1


@contextlib.contextmanager
def counted():
    global calls
    calls += 1
    yield


@task
def another_task():
    return RATE


def cases():
    double, triple, RATE = scaler(2), scaler(3), 0.9

    def is_even(n):
        return n == 0 or is_odd(n - 1)

    def is_odd(n):
        return n != 0 and is_even(n - 1)

    def closures(context: Context | None = None, *, step=RATE):
        return [double(10), triple(10), RATE, step, is_even(7)]

    def decorated():
        before = calls
        with counted():
            return [one(), ten(), factorial(4), calls - before]

    def classes(config):
        return [config.grown(), Pair(1, Colour.RED), len(dataclasses.fields(config))]

    def modules():
        log.info("Logged")
        return [xml.dom.minidom.parseString("<a/>").firstChild.tagName, halve(4), negate(4)]

    return [(closures, ()), (decorated, ()), (classes, (Config(3),)), (modules, ())]


def calls_a_task():
    return another_task()
