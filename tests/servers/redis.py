"""Redis as a local process."""

from .processes import Process, free_port, listens
from .programs import program


class LocalRedis(Process):
    def __init__(self, folder, *flags, config=""):
        self.port = free_port()
        self.url = f"redis://127.0.0.1:{self.port}"
        self.folder = folder / f"redis-{self.port}"
        self.folder.mkdir(parents=True)
        path = self.folder / "redis.conf"
        text = f'port {self.port}\nbind 127.0.0.1\ndir "{self.folder}"\n'
        path.write_text(
            text + ("" if "--sentinel" in flags else 'save ""\n') + config.format(port=self.port)
        )
        super().__init__([program("redis-server"), path, *flags], self.folder / "redis.log")

    def start(self):
        super().start()
        self.wait_for(lambda: listens(self.port), "Redis listened")
        return self

    __enter__ = start

    def __exit__(self, *_):
        self.kill()
