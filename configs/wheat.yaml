# Winter wheat on soil. data/README.md says where to get the photos.
task: segmentation
data:
  format: folder
  root: data/wheat
  classes:
    soil: 0
    plant: 1
