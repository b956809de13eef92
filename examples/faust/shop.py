"""Run with: faust -A shop worker --without-web"""

import os

import faust

from fanin.client.faust import Fanin

prefix = os.environ.get("FANIN_PREFIX", "fanin")
app = faust.App(f"{prefix}-shop", broker=f"kafka://{os.environ['FANIN_KAFKA']}")
fanin = Fanin(app, prefix)


@app.task
async def order():
    await fanin.report("checkout", "order-31", "payment", {"amount": 50})
    await fanin.report("checkout", "order-31", "inventory", {"sku": "WIDGET-1"})


@fanin.agent(fanin.merged)
async def ship(results):
    async for result in results:
        print(f"shipping {result.execution_id}: {result.payloads()}")
