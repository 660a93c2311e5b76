apiVersion: v2
name: huygens
description: Precision clock sync and one-way delays on every node
version: 0.2.0
appVersion: 0.2.0
