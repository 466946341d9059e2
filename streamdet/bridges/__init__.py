"""Bridges to the rest of a plant: readings in from MQTT, and alarms out to where people are."""
