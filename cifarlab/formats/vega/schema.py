"""The keys of a Vega 0.9 pipeline file that cifarlab honours or can do without. Any other is refused."""

from typing import Annotated, Any, ClassVar, Literal

from pydantic import BaseModel, BeforeValidator, Field, model_validator

from cifarlab.checking import one_of

DATA_SETS = {"Cifar10": "cifar10", "Cifar100": "cifar100", "Mnist": "mnist", "FashionMnist": "fashion-mnist"}


def _folder_name(value: Any) -> str:
    if not str(value).strip(". ") or set(str(value)) & set("/\\:\0"):
        raise ValueError("It names one folder, so leave out slashes and colons.")
    return str(value)


FolderName = Annotated[str, BeforeValidator(_folder_name)]


class Keys(BaseModel, extra="forbid", protected_namespaces=(), allow_inf_nan=False):
    machinery: ClassVar[str] = ""  # Keys for Vega's processes, devices and reports, which decide no result.
    switches: ClassVar[str] = ""  # Keys for what cifarlab lacks, which are harmless while false or empty.

    @model_validator(mode="before")
    @classmethod
    def _without_idle_keys(cls, section: Any) -> Any:
        if not isinstance(section, dict):
            return section
        idle = cls.machinery.split() + [key for key in cls.switches.split() if not section.get(key)]
        idle += [key for key in cls.model_fields if section.get(key) is None]  # YAML's empty sections
        return {key: value for key, value in section.items() if key not in idle}


class TaskKeys(Keys):
    machinery = "log_subpath result_subpath best_model_subpath backup_base_path"
    local_base_path: str = "tasks"
    task_id: FolderName | None = None
    output_subpath: Literal["output"] = "output"
    worker_subpath: Literal["workers/[step_name]/[worker_id]"] | None = None


class GeneralKeys(Keys):
    machinery = "worker cluster cluster_mode logger env device_category model_zoo calc_params_each_epoch"
    task: TaskKeys = TaskKeys()
    backend: Annotated[str, one_of(["pytorch"])] = "pytorch"


class FileKeys(Keys):
    noun: ClassVar[str] = "known section, nor a step with a pipe_step"
    pipeline: list[FolderName] = Field(min_length=1)
    general: GeneralKeys = GeneralKeys()


class PipeStepKeys(Keys):
    type: Annotated[str, one_of(["NasPipeStep", "FullyTrainPipeStep"])]
    models_folder: str | None = None


class LoaderKeys(Keys):
    # Vega reshuffles whatever `shuffle` says, and there are no loader processes here.
    machinery = "shuffle num_workers pin_memory drop_last download imgs_per_gpu num_parallel_batches n_class"
    switches = "distributed fp16"
    data_path: str | None = None
    batch_size: int | None = Field(default=None, ge=1)
    train_portion: float | None = Field(default=None, gt=0, le=1)


class DatasetKeys(LoaderKeys):
    type: Annotated[str, one_of(DATA_SETS)] | None = None
    common: LoaderKeys = LoaderKeys()
    train: LoaderKeys = LoaderKeys()
    valid: LoaderKeys = LoaderKeys()
    val: LoaderKeys = LoaderKeys()
    test: LoaderKeys = LoaderKeys()


class TorchClass(BaseModel, extra="allow"):
    """A class name, with its arguments inline or under `params`."""

    type: str
    params: dict[str, Any] | None = None


class MetricKeys(Keys):
    type: Annotated[str, one_of(["accuracy"])]
    topk: tuple[Literal[1]] | tuple[Literal[1], int] = (1,)  # Vega ranks by the first.


class TrainerKeys(Keys):
    machinery = """cuda device report_freq report_verbose print_step_interval visualize with_valid
        model_statistic model_statistics save_model_desc save_steps"""
    switches = """horovod distributed amp syncbn is_detection_trainer callbacks limits hps_file model_desc
        model_desc_file pretrained_model_file init_model_file"""
    type: Annotated[str, one_of(["Trainer"])] = "Trainer"
    epochs: int | None = Field(default=None, ge=1)
    seed: int | None = Field(default=None, ge=0)
    grad_clip: float | None = Field(default=None, gt=0)
    optim: TorchClass | None = None
    lr_scheduler: TorchClass | None = None
    loss: TorchClass | None = None
    metric: MetricKeys = MetricKeys(type="accuracy")


class SpaceKeys(Keys):
    type: Annotated[str, one_of(["SearchSpace"])] = "SearchSpace"


class AlgorithmKeys(Keys):
    type: str = "RandomSearch"
    max_samples: int | None = Field(default=None, ge=1)
    params: dict[str, Any] = {}


class ModelKeys(Keys):
    model_desc_file: str | None = None


class StepKeys(Keys):
    machinery = "evaluator"
    pipe_step: PipeStepKeys
    dataset: DatasetKeys = DatasetKeys()
    trainer: TrainerKeys = TrainerKeys()
    search_space: dict[str, Any] | None = None
    search_algorithm: AlgorithmKeys = AlgorithmKeys()
    model: ModelKeys = ModelKeys()
