"""Stop once two validations have reached an accuracy of 0.9."""


class Callback:
    def __init__(self):
        self.count = 0

    def on_validation(self, run, measures):
        self.count += measures["accuracy"] >= 0.9
        if self.count == 2:
            run.stop("it is good enough")

    def state_dict(self):
        return {"count": self.count}

    def load_state_dict(self, state):
        self.count = state["count"]
