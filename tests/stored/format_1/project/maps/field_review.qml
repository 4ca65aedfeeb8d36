<qgis version="3.22" styleCategories="Symbology">
  <pipe>
    <rasterrenderer type="paletted" band="1" opacity="1">
      <colorPalette>
        <paletteEntry value="0" color="#ffffff" label="accept" alpha="0" />
        <paletteEntry value="1" color="#d55e00" label="check" alpha="255" />
      </colorPalette>
    </rasterrenderer>
  </pipe>
</qgis>