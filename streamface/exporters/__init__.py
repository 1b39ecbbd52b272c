"""Output files, CSV rows, MQTT messages and Prometheus metrics."""
