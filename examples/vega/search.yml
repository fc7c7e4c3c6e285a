# Twenty random three-stage networks, in Vega's format:
#   cifarlab --mode search --config examples/vega/search.yml --data digits
pipeline: [explore]

explore:
  pipe_step: {type: NasPipeStep}
  search_algorithm: {type: RandomSearch, max_samples: 20}
  search_space:
    type: SearchSpace
    modules: [custom]
    custom:
      name: SimpleCnn
      conv_layer_0: &stage
        kernel_size: [1, 3, 5]
        bn: [false, true]
        relu: [false, true]
        filters: [8, 16, 32]
      conv_layer_1: *stage
      conv_layer_2: *stage
      fully_connect:
        output_unit: [16, 20, 24, 28, 32]
  dataset:
    type: Cifar10
    common: {batch_size: 256, train_portion: 0.9}
  trainer: {type: Trainer, epochs: 20}
