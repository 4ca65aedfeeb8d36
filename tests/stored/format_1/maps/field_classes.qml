<qgis version="3.22" styleCategories="Symbology">
  <pipe>
    <rasterrenderer type="paletted" band="1" opacity="1">
      <colorPalette>
        <paletteEntry value="0" color="#5c4b3c" label="soil" alpha="255" />
        <paletteEntry value="1" color="#009e73" label="crop" alpha="255" />
        <paletteEntry value="2" color="#e69f00" label="weed" alpha="255" />
      </colorPalette>
    </rasterrenderer>
  </pipe>
</qgis>