# Two diseases of bean leaves, and healthy ones. data/README.md says where to get the photos.
task: classification
data:
  format: class_folders
  root: data/beans
