# An order ships when both the payment and the stock are confirmed, within two minutes.
- _id: checkout
  name: Payment + Inventory Join
  timeoutSeconds: 120
  inputNodes:
    - {nodeId: payment}
    - {nodeId: inventory}
