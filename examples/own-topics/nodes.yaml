# Joins two services that know nothing of fanin, from the topics that they already write.
- _id: fulfil
  inputNodes:
    - nodeId: payment
      topic: payments
      executionIdFrom: value.order.id
      where: {value.kind: settlement}
      statusFrom: value.state
      statuses: {CAPTURED: success, DECLINED: failure, WAIVED: skipped}
    - nodeId: stock
      topic: reservations
      executionIdFrom: value.orderId
