"""An HTTP client that uses the server's routes as the page does."""

import httpx

from synth.imaging.files import decode_picture


class Client(httpx.Client):
    """Caches the last state received, and sends edits to the session that it opened last."""

    def __init__(self, url):
        super().__init__(base_url=url, timeout=60, trust_env=False, verify=False)  # no certificates to load
        self.kind, self.state = "photo", {"photo": None, "texture": None}

    @property
    def session_state(self):
        return self.state[self.kind]

    @property
    def query(self):
        return (
            {"document_id": self.session_state["id"], "edit_count": self.session_state["editCount"]}
            if self.session_state
            else {}
        )

    def open_file(self, content, name="photo.png", kind="photo"):
        self.kind = kind
        self.post_action("open_file", content=content, kind=kind, name=name).raise_for_status()

    def post_action(self, route, json=None, content=None, wait=True, **query):
        """POST to `route`, update the cached state and return the response. If `wait`, block until no job runs."""
        response = self.post(route, params=self.query | query, json=json, content=content)
        if response.is_success:
            self.state = response.json()
        if wait:
            self.wait_for_jobs()
        return response

    def wait_for_jobs(self):
        """Poll the state until no job is running."""
        while self.state["jobs"]:
            self.state |= self.get("get_state", params={"since": self.state["revision"]}).json()

    def paint_rectangle(self, left=56, top=36, right=84, bottom=64, label="hole", **options):
        points = [[left, top], [right, top], [right, bottom], [left, bottom]]
        return self.post_action("add_stroke", {"ink": label, "shape": "area", "radius": 0, "points": points}, **options)

    def download_result(self, extension=None):
        return self.get(
            "download_result", params=self.query | {"extension": extension or self.session_state["extension"]}
        )

    def download_image(self):
        return decode_picture(self.download_result().raise_for_status().content).pixels

    def download_mask(self):
        return decode_picture(self.get("download_mask", params=self.query).content).pixels > 0
