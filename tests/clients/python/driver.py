"""Lets a test drive the stock Python SDK. tests/clients/src/sdk.rs describes the commands."""

import json
import math
import os
import sys
import threading
from typing import Any

import rocketmq
from rocketmq.grpc_protocol import FilterType

Json = dict[str, Any]

CONFIG = rocketmq.ClientConfiguration(
    sys.argv[1],
    rocketmq.Credentials(os.environ.get("ACCESS_KEY", ""), os.environ.get("SECRET_KEY", "")),
    namespace=os.environ.get("NAMESPACE", ""),
    request_timeout=10,
)
output = threading.Lock()
producers: dict[str, Any] = {}
consumers: dict[str, Any] = {}
views: list[tuple[Any, Any]] = []


def emit(kind: str, value: object) -> None:
    with output:
        print(json.dumps({kind: value}), flush=True)


def describe(view: Any) -> Json:
    return {
        "id": view.message_id,
        "topic": view.topic,
        "body": view.body.decode(),
        "tag": view.tag or None,
        "keys": sorted(view.keys or []),
        "properties": dict(view.properties),
        "group": view.message_group or None,
        "attempt": view.delivery_attempt,
        "dueMs": view.delivery_timestamp or None,
    }


class Checker(rocketmq.TransactionChecker):
    def check(self, message: Any) -> Any:
        outcomes = rocketmq.TransactionResolution
        return outcomes.COMMIT if message.body.startswith(b"yes") else outcomes.ROLLBACK


class Listener(rocketmq.MessageListener):
    def consume(self, message: Any) -> Any:
        emit("received", describe(message))
        fails = message.body.startswith(b"fail")
        return rocketmq.ConsumeResult.FAILURE if fails else rocketmq.ConsumeResult.SUCCESS


def started(client: Any) -> Any:
    client.startup()
    return client


def producer(topic: str) -> Any:
    if topic not in producers:
        producers[topic] = started(rocketmq.Producer(CONFIG, (topic,), Checker()))
    return producers[topic]


def subscription(command: Json) -> Json:
    kind = FilterType.SQL if command.get("sql") else FilterType.TAG
    return {command["topic"]: rocketmq.FilterExpression(command.get("filter", "*"), kind)}


def send(command: Json) -> Json:
    message = rocketmq.Message()
    message.topic, message.body = command["topic"], command["body"].encode()
    if "tag" in command:
        message.tag = command["tag"]
    for key in command.get("keys", []):
        message.keys = key
    for name, value in command.get("properties", {}).items():
        message.add_property(name, value)
    if "dueMs" in command:
        message.delivery_timestamp = math.ceil(command["dueMs"] / 1000)
    if "group" in command:
        message.message_group = command["group"]
    sender, end = producer(command["topic"]), command.get("transaction")
    transaction = sender.begin_transaction() if end else None
    receipt = sender.send(message, transaction)
    if transaction and end in ("commit", "rollback"):
        getattr(transaction, end)()
    return {"id": receipt.message_id, "handle": receipt.recall_handle}


def receive(command: Json) -> list[Json]:
    group = command["group"]
    if group not in consumers:
        consumers[group] = started(rocketmq.SimpleConsumer(CONFIG, group, subscription(command), 1))
    found = consumers[group].receive(command["count"], command["invisibleMs"] // 1000) or []
    first = len(views)
    views.extend((consumers[group], view) for view in found)
    return [describe(view) | {"ref": first + at} for at, view in enumerate(found)]


def run(command: Json) -> object:
    match command["do"]:
        case "send":
            return send(command)
        case "recall":
            return producer(command["topic"]).recall_message(command["topic"], command["handle"])
        case "receive":
            return receive(command)
        case "ack":
            consumer, view = views[command["ref"]]
            consumer.ack(view)
        case "resend":
            _, view = views[command["ref"]]
            if "dueMs" in command:
                view.delivery_timestamp = command["dueMs"] // 1000
            producer(view.topic).send(view)
        case "change":
            consumer, view = views[command["ref"]]
            consumer.change_invisible_duration(view, command["ms"] // 1000)
        case "push":
            group = command["group"]
            push = rocketmq.PushConsumer(CONFIG, group, Listener(), subscription(command))
            consumers[group] = started(push)
        case "lite":
            group, topic = command["group"], command["topic"]
            lite = started(rocketmq.LitePushConsumer(CONFIG, group, topic, Listener()))
            lite.subscribe_lite("cart")
        case "stop":
            consumers.pop(command["group"]).shutdown()
        case unknown:
            raise ValueError(f"unknown command {unknown}")
    return True


for line in sys.stdin:
    try:
        emit("reply", run(json.loads(line)))
    except Exception as error:  # noqa: BLE001 - the test judges it
        emit("error", f"{type(error).__name__}: {error}")
# The SDK's threads would keep the process alive.
os._exit(0)
