"""Print each source's face count whenever it changes."""

import asyncio

import streamface


async def main() -> None:
    face_counts: dict[str, int] = {}
    async with streamface.subscribe(types=["pose"]) as events:
        async for event in events:
            if face_counts.get(event.source) != len(event.faces):
                face_counts[event.source] = len(event.faces)
                print(f"{event.source}: {len(event.faces)} in view", flush=True)


asyncio.run(main())
