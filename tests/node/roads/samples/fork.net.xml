<?xml version="1.0" encoding="UTF-8"?>
<net version="1.20">
    <location netOffset="-500000.00,-4982950.40" projParameter="+proj=utm +zone=32 +ellps=WGS84 +units=m"/>
    <edge id=":2_0" function="internal">
        <lane id=":2_0_0" index="0" speed="8.00" length="10.00" shape="95,0 105,0"/>
    </edge>
    <edge id="in" from="1" to="2" type="highway.primary">
        <lane id="in_0" index="0" allow="pedestrian" speed="2.00" length="95.00" shape="0,-4 95,-4"/>
        <lane id="in_1" index="1" disallow="tram" speed="10.00" length="95.00" shape="0,0 95,0"/>
    </edge>
    <edge id="back" from="2" to="1">
        <lane id="back_0" index="0" speed="10.00" length="95.00" shape="95,3 0,3"/>
    </edge>
    <edge id="east" from="2" to="far">
        <lane id="east_0" index="0" speed="30.00" length="290.00" shape="105,0 400,0"/>
        <lane id="east_1" index="1" speed="30.00" length="290.00" shape="105,3 400,3"/>
    </edge>
    <edge id="bend" from="2" to="far" shape="100,0 250,-80,5 400,0">
        <lane id="bend_0" index="0" speed="10.00" length="340.00" shape="100,0 250,-80 400,0"/>
    </edge>
    <edge id="north" from="2" to="4">
        <lane id="north_0" index="0" speed="10.00" length="100.00" shape="100,0 100,100"/>
    </edge>
    <edge id="busway" from="4" to="1">
        <lane id="busway_0" index="0" allow="bus" speed="10.00" length="141.00" shape="100,100 0,0"/>
    </edge>
    <junction id="1" type="priority" x="0.00" y="0.00"/>
    <junction id="2" type="priority" x="100.00" y="0.00"/>
    <junction id="far" type="dead_end" x="400.00" y="0.00"/>
    <junction id="4" type="priority" x="100.00" y="100.00"/>
    <connection from="in" to="east" fromLane="1" toLane="0" via=":2_0_0"/>
    <connection from="in" to="back" fromLane="1" toLane="0"/>
    <connection from="in" to="north" fromLane="0" toLane="0"/>
    <connection from="north" to="busway" fromLane="0" toLane="0"/>
    <connection from=":2_0" to="east" fromLane="0" toLane="0"/>
</net>
