# A short search, after which each network that it tried is trained again for longer:
#   cifarlab --mode search --config examples/vega/search_then_train.yml --data digits
general:
  task: {local_base_path: tasks, task_id: example}

pipeline: [explore, finish]

explore:
  pipe_step: {type: NasPipeStep}
  search_algorithm: {type: RandomSearch, max_samples: 3}
  search_space:
    modules: [custom]
    custom:
      name: SimpleCnn
      conv_layer_0: {kernel_size: [3, 5], filters: [16, 32]}
      conv_layer_1: {kernel_size: 3, filters: [16, 32]}
      conv_layer_2: {kernel_size: [1, 3], filters: 32}
  dataset:
    type: Cifar10
    common: {batch_size: 64, train_portion: 0.9}
  trainer:
    epochs: 2
    grad_clip: 5
    optim: {type: SGD, lr: 0.05, momentum: 0.9, weight_decay: 5.0e-4}
    lr_scheduler: {type: CosineAnnealingLR}
    loss: {type: CrossEntropyLoss}

finish:
  pipe_step:
    type: FullyTrainPipeStep
    models_folder: "{local_base_path}/output/explore/"
  dataset: {ref: explore.dataset}
  trainer: {ref: explore.trainer, epochs: 4}
