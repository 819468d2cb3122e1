"""MQTT: a reconnecting client, a durable outbox, and the node's messages."""
