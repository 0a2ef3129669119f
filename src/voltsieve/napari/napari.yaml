name: voltsieve
display_name: voltsieve
contributions:
  commands:
    - id: voltsieve.get_reader
      title: Open a movie
      python_name: voltsieve.napari.layers:get_reader
    - id: voltsieve.demo
      title: Simulate a voltage-imaging movie
      python_name: voltsieve.napari.layers:demo_layers
    - id: voltsieve.denoise
      title: Denoise
      python_name: voltsieve.napari.denoise:DenoiseWidget
    - id: voltsieve.traces
      title: Traces
      python_name: voltsieve.napari.traces:TracesWidget
    - id: voltsieve.open
      title: Open with options
      python_name: voltsieve.napari.opening:OpenWidget
  readers:
    - command: voltsieve.get_reader
      accepts_directories: true
      filename_patterns: [
        "*.tif", "*.tiff", "*.btf", "*.tf8", "*.stk", "*.lsm", "*.npy", "*.h5", "*.hdf5", "*.hdf", "*.nwb",
        "*.zarr", "*.bin", "*.raw", "*.dat", "*.mat", "*.mmap", "*.dcimg", "*.tsm", "*.nd2", "*.mrc", "*.mrcs", "*.vsz"
      ]
  sample_data:
    - command: voltsieve.demo
      key: demo
      display_name: Simulated voltage imaging
  widgets:
    - command: voltsieve.denoise
      display_name: Denoise
    - command: voltsieve.traces
      display_name: Traces
    - command: voltsieve.open
      display_name: Open with options
