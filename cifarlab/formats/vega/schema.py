"""The keys of a Vega 0.9 pipeline file that cifarlab honours. Any other is refused."""

from typing import Annotated, Any, TypeVar

from pydantic import BaseModel, BeforeValidator, Field

from cifarlab.checking import one_of

DATA_SETS = {"Cifar10": "cifar10", "Cifar100": "cifar100", "Mnist": "mnist", "FashionMnist": "fashion-mnist"}
T = TypeVar("T")


def _folder_name(value: Any) -> str:
    if not str(value).strip(". ") or set(str(value)) & set("/\\:\0"):
        raise ValueError("It names one folder, so leave out slashes and colons.")
    return str(value)


FolderName = Annotated[str, BeforeValidator(_folder_name)]
Section = Annotated[T, BeforeValidator(lambda value: {} if value is None else value)]


class Keys(BaseModel, extra="forbid", protected_namespaces=(), allow_inf_nan=False):
    pass


class Task(Keys):
    local_base_path: str = "tasks"
    task_id: FolderName | None = None


class Logger(Keys):
    level: str = "info"


class General(Keys):
    task: Section[Task] = Task()
    logger: Section[Logger] = Logger()
    backend: Annotated[str, one_of(["pytorch"])] = "pytorch"


class Top(Keys):
    pipeline: list[FolderName] = Field(min_length=1)
    general: Section[General] = General()


class PipeStep(Keys):
    type: Annotated[str, one_of(["NasPipeStep", "FullyTrainPipeStep"])]
    models_folder: str | None = None


class Loader(Keys):
    data_path: str | None = None
    batch_size: int | None = Field(default=None, ge=1)
    train_portion: float | None = Field(default=None, gt=0, le=1)
    # These change nothing: Vega reshuffles whatever they say, and there are no loader processes here.
    shuffle: bool | None = None
    num_workers: int | None = None
    pin_memory: bool | None = None


class Dataset(Loader):
    type: Annotated[str, one_of(DATA_SETS)] | None = None
    common: Section[Loader] = Loader()
    train: Section[Loader] = Loader()
    valid: Section[Loader] = Loader()
    val: Section[Loader] = Loader()
    test: Section[Loader] = Loader()


class TorchClass(BaseModel, extra="allow"):
    """A class name, with its arguments inline or under `params`."""

    type: str
    params: Section[dict[str, Any]] = {}

    @property
    def arguments(self) -> dict[str, Any]:
        return {**(self.model_extra or {}), **self.params}


class Metric(Keys):
    type: Annotated[str, one_of(["accuracy"])]


class Trainer(Keys):
    type: Annotated[str, one_of(["Trainer"])] = "Trainer"
    epochs: int | None = Field(default=None, ge=1)
    seed: int | None = Field(default=None, ge=0)
    grad_clip: float | None = Field(default=None, gt=0)
    optim: TorchClass | None = None
    lr_scheduler: TorchClass | None = None
    loss: TorchClass | None = None
    metric: Metric = Metric(type="accuracy")


class SearchSpace(Keys):
    type: Annotated[str, one_of(["SearchSpace"])] = "SearchSpace"


class Algorithm(Keys):
    type: str = "RandomSearch"
    max_samples: int | None = Field(default=None, ge=1)
    params: Section[dict[str, Any]] = {}


class Model(Keys):
    model_desc_file: str | None = None


class Step(Keys):
    pipe_step: PipeStep
    dataset: Section[Dataset] = Dataset()
    trainer: Section[Trainer] = Trainer()
    search_space: dict[str, Any] | None = None
    search_algorithm: Section[Algorithm] = Algorithm()
    model: Section[Model] = Model()
