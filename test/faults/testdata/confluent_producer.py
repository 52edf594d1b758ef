"""Writes orders with Confluent's own serializers: one version of every order for each line of standard input.

The schemas of keys and values change after the third version, and their ids then move from the prefix to a header.
"""

import datetime
import decimal
import json
import sys

from confluent_kafka import Producer
from confluent_kafka.schema_registry import (
    Schema,
    SchemaReference,
    SchemaRegistryClient,
    header_schema_id_serializer,
    prefix_schema_id_serializer,
    topic_subject_name_strategy,
)
from confluent_kafka.schema_registry.avro import AvroSerializer
from confluent_kafka.schema_registry.protobuf import ProtobufSerializer
from confluent_kafka.serialization import MessageField, SerializationContext
from google.protobuf import descriptor_pb2, descriptor_pool, json_format, message_factory

kind, brokers, url, topic, orders, *descriptor_sets = sys.argv[1:]
registry = SchemaRegistryClient({"url": url})


def settings(changed):
    return {
        "subject.name.strategy": topic_subject_name_strategy,
        "schema.id.serializer": header_schema_id_serializer if changed else prefix_schema_id_serializer,
    }


def avro_serializers(changed):
    def record(name, *fields):
        return json.dumps({"type": "record", "name": name, "namespace": "shop", "fields": list(fields)})

    def field(name, type, **more):
        return {"name": name, "type": type, **more}

    amount = {"type": "bytes", "logicalType": "decimal", "precision": 12, "scale": 2}
    registry.register_schema("money", Schema(record("Money", field("amount", amount)), "AVRO"))
    key = [field("shop", "string")]
    value = [
        field("order_id", "string"),
        field("version", "long" if changed else "int"),
        field("total", "shop.Money"),
        field("at", {"type": "long", "logicalType": "timestamp-millis"}),
    ]
    if changed:
        key.insert(0, field("zone", ["null", "string"], default=None))
        value.insert(0, field("note", ["null", "string"], default=None))
    schema = Schema(record("Order", *value), "AVRO", [SchemaReference("shop.Money", "money", 1)])
    return AvroSerializer(registry, record("Key", *key), conf=settings(changed)), AvroSerializer(registry, schema, conf=settings(changed))


def protobuf_serializers(changed):
    pool = descriptor_pool.DescriptorPool()
    with open(descriptor_sets[changed], "rb") as file:
        for descriptor in descriptor_pb2.FileDescriptorSet.FromString(file.read()).file:
            pool.Add(descriptor)

    def serializer(name):
        message = message_factory.GetMessageClass(pool.FindMessageTypeByName(name))
        serialize = ProtobufSerializer(message, registry, settings(changed))
        return lambda value, context: serialize(json_format.Parse(json.dumps(value, default=text), message()), context)

    def text(value):
        return value.isoformat() if isinstance(value, datetime.datetime) else str(value)

    return serializer("shop.Key"), serializer("shop.Order")


def delivered(error, _):
    if error:
        sys.exit(f"delivery failed: {error}")


producer = Producer({"bootstrap.servers": brokers, "enable.idempotence": True, "on_delivery": delivered})
start = datetime.datetime(2026, 1, 1, tzinfo=datetime.timezone.utc)
for version, _ in enumerate(sys.stdin, 1):
    changed = version > 3
    write_key, write_value = {"avro": avro_serializers, "protobuf": protobuf_serializers}[kind](changed)
    for n in range(int(orders)):
        value = {
            "order_id": f"o-{n}",
            "version": version,
            "total": {"amount": decimal.Decimal(n * 100 + version).scaleb(-2)},
            "at": start + datetime.timedelta(seconds=n, milliseconds=version),
        }
        if changed:
            value["note"] = f"é {version}"
        headers = []
        key = write_key({"shop": f"shop-{n % 3}"}, SerializationContext(topic, MessageField.KEY, headers))
        value = write_value(value, SerializationContext(topic, MessageField.VALUE, headers))
        producer.produce(topic, key=key, value=value, headers=headers)
    producer.flush()
    print("sent", flush=True)
