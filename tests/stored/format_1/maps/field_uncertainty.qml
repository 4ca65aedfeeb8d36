<qgis version="3.22" styleCategories="Symbology">
  <pipe>
    <rasterrenderer classificationMin="0" classificationMax="1.0986" type="singlebandpseudocolor" band="2" opacity="1">
      <rastershader>
        <colorrampshader colorRampType="INTERPOLATED" minimumValue="0" maximumValue="1.0986">
          <item value="0.0000" color="#000004" label="0.00 nats" alpha="255" />
          <item value="0.1373" color="#1d1147" label="0.14 nats" alpha="255" />
          <item value="0.2747" color="#51127c" label="0.27 nats" alpha="255" />
          <item value="0.4120" color="#832681" label="0.41 nats" alpha="255" />
          <item value="0.5493" color="#b73779" label="0.55 nats" alpha="255" />
          <item value="0.6866" color="#e75263" label="0.69 nats" alpha="255" />
          <item value="0.8240" color="#fc8961" label="0.82 nats" alpha="255" />
          <item value="0.9613" color="#fec488" label="0.96 nats" alpha="255" />
          <item value="1.0986" color="#fcfdbf" label="1.10 nats" alpha="255" />
        </colorrampshader>
      </rastershader>
    </rasterrenderer>
  </pipe>
</qgis>