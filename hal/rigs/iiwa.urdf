<?xml version="1.0"?>
<!-- A KUKA LBR iiwa 14 with a three-finger hand of the BarrettHand's proportions.
     The arm has the frames, masses and visual meshes of kuka_iiwa in pybullet_data; it collides as capsules.
     The rig file holds the limits that are enforced. -->
<robot name="iiwa">
  <material name="dark"><color rgba="0.2 0.2 0.2 1"/></material>
  <material name="silver"><color rgba="0.8 0.8 0.82 1"/></material>
  <material name="orange"><color rgba="1 0.42 0.04 1"/></material>
  <material name="steel"><color rgba="0.3 0.38 0.5 1"/></material>
  <material name="rubber"><color rgba="0.08 0.08 0.08 1"/></material>
  <link name="link_0">
    <inertial><origin xyz="-0.1 0 0.07"/><mass value="5"/><inertia ixx="0.05" iyy="0.06" izz="0.03" ixy="0" ixz="0" iyz="0"/></inertial>
    <visual><geometry><mesh filename="package://pybullet_data/kuka_iiwa/meshes/link_0.stl"/></geometry><material name="dark"/></visual>
    <collision><origin xyz="0 0 0.05"/><geometry><sphere radius="0.125"/></geometry></collision>
  </link>
  <joint name="joint_1" type="revolute">
    <parent link="link_0"/><child link="link_1"/><origin xyz="0 0 0.1575"/>
    <axis xyz="0 0 1"/><limit lower="-2.96706" upper="2.96706" effort="320" velocity="1.48"/>
  </joint>
  <link name="link_1">
    <inertial><origin xyz="0 -0.03 0.12"/><mass value="4"/><inertia ixx="0.1" iyy="0.09" izz="0.02" ixy="0" ixz="0" iyz="0"/></inertial>
    <visual><geometry><mesh filename="package://pybullet_data/kuka_iiwa/meshes/link_1.stl"/></geometry><material name="silver"/></visual>
    <collision><origin xyz="0 0 0.1"/><geometry><capsule radius="0.086" length="0.2"/></geometry></collision>
  </link>
  <joint name="joint_2" type="revolute">
    <parent link="link_1"/><child link="link_2"/><origin xyz="0 0 0.2025" rpy="1.5707963268 0 3.1415926536"/>
    <axis xyz="0 0 1"/><limit lower="-2.0944" upper="2.0944" effort="320" velocity="1.48"/>
  </joint>
  <link name="link_2">
    <inertial><origin xyz="0.0003 0.059 0.042"/><mass value="4"/><inertia ixx="0.05" iyy="0.018" izz="0.044" ixy="0" ixz="0" iyz="0"/></inertial>
    <visual><geometry><mesh filename="package://pybullet_data/kuka_iiwa/meshes/link_2.stl"/></geometry><material name="silver"/></visual>
    <collision><origin xyz="0 0.09 0.02" rpy="1.5707963268 0 0"/><geometry><capsule radius="0.086" length="0.18"/></geometry></collision>
  </link>
  <joint name="joint_3" type="revolute">
    <parent link="link_2"/><child link="link_3"/><origin xyz="0 0.2045 0" rpy="1.5707963268 0 3.1415926536"/>
    <axis xyz="0 0 1"/><limit lower="-2.96706" upper="2.96706" effort="176" velocity="1.74"/>
  </joint>
  <link name="link_3">
    <inertial><origin xyz="0 0.03 0.13"/><mass value="3"/><inertia ixx="0.08" iyy="0.075" izz="0.01" ixy="0" ixz="0" iyz="0"/></inertial>
    <visual><geometry><mesh filename="package://pybullet_data/kuka_iiwa/meshes/link_3.stl"/></geometry><material name="orange"/></visual>
    <collision><origin xyz="0 0.015 0.115"/><geometry><capsule radius="0.075" length="0.2"/></geometry></collision>
  </link>
  <joint name="joint_4" type="revolute">
    <parent link="link_3"/><child link="link_4"/><origin xyz="0 0 0.2155" rpy="1.5707963268 0 0"/>
    <axis xyz="0 0 1"/><limit lower="-2.0944" upper="2.0944" effort="176" velocity="1.3"/>
  </joint>
  <link name="link_4">
    <inertial><origin xyz="0 0.067 0.034"/><mass value="2.7"/><inertia ixx="0.03" iyy="0.01" izz="0.029" ixy="0" ixz="0" iyz="0"/></inertial>
    <visual><geometry><mesh filename="package://pybullet_data/kuka_iiwa/meshes/link_4.stl"/></geometry><material name="silver"/></visual>
    <collision><origin xyz="0 0.08 0.015" rpy="1.5707963268 0 0"/><geometry><capsule radius="0.075" length="0.16"/></geometry></collision>
  </link>
  <joint name="joint_5" type="revolute">
    <parent link="link_4"/><child link="link_5"/><origin xyz="0 0.1845 0" rpy="-1.5707963268 3.1415926536 0"/>
    <axis xyz="0 0 1"/><limit lower="-2.96706" upper="2.96706" effort="110" velocity="2.26"/>
  </joint>
  <link name="link_5">
    <inertial><origin xyz="0.0001 0.021 0.076"/><mass value="1.7"/><inertia ixx="0.02" iyy="0.018" izz="0.005" ixy="0" ixz="0" iyz="0"/></inertial>
    <visual><geometry><mesh filename="package://pybullet_data/kuka_iiwa/meshes/link_5.stl"/></geometry><material name="silver"/></visual>
    <collision><origin xyz="0 0.01 0.11"/><geometry><capsule radius="0.068" length="0.2"/></geometry></collision>
  </link>
  <joint name="joint_6" type="revolute">
    <parent link="link_5"/><child link="link_6"/><origin xyz="0 0 0.2155" rpy="1.5707963268 0 0"/>
    <axis xyz="0 0 1"/><limit lower="-2.0944" upper="2.0944" effort="40" velocity="2.35"/>
  </joint>
  <link name="link_6">
    <inertial><origin xyz="0 0.0006 0.0004"/><mass value="1.8"/><inertia ixx="0.005" iyy="0.0036" izz="0.0047" ixy="0" ixz="0" iyz="0"/></inertial>
    <visual><geometry><mesh filename="package://pybullet_data/kuka_iiwa/meshes/link_6.stl"/></geometry><material name="orange"/></visual>
    <collision><origin xyz="0 0 0"/><geometry><sphere radius="0.08"/></geometry></collision>
  </link>
  <joint name="joint_7" type="revolute">
    <parent link="link_6"/><child link="link_7"/><origin xyz="0 0.081 0" rpy="-1.5707963268 3.1415926536 0"/>
    <axis xyz="0 0 1"/><limit lower="-3.05433" upper="3.05433" effort="40" velocity="2.35"/>
  </joint>
  <link name="link_7">
    <inertial><origin xyz="0 0 0.02"/><mass value="0.3"/><inertia ixx="0.001" iyy="0.001" izz="0.001" ixy="0" ixz="0" iyz="0"/></inertial>
    <visual><geometry><mesh filename="package://pybullet_data/kuka_iiwa/meshes/link_7.stl"/></geometry><material name="dark"/></visual>
    <collision><origin xyz="0 0 0.015"/><geometry><sphere radius="0.052"/></geometry></collision>
  </link>

  <!-- The palm pad stands 4 mm proud of the hand's body, and the palm frame is the centre of its face. -->
  <joint name="hand_mount" type="fixed">
    <parent link="link_7"/><child link="hand"/><origin xyz="0 0 0.045"/>
  </joint>
  <link name="hand">
    <inertial><origin xyz="0 0 0.04"/><mass value="0.6"/><inertia ixx="0.0007" iyy="0.0007" izz="0.0006" ixy="0" ixz="0" iyz="0"/></inertial>
    <visual><origin xyz="0 0 0.0425"/><geometry><cylinder radius="0.045" length="0.085"/></geometry><material name="silver"/></visual>
    <collision><origin xyz="0 0 0.0425"/><geometry><cylinder radius="0.045" length="0.085"/></geometry></collision>
    <contact><stiffness value="5000"/><damping value="50"/></contact>
  </link>
  <joint name="palm_mount" type="fixed">
    <parent link="hand"/><child link="palm"/><origin xyz="0 0 0.089"/>
  </joint>
  <link name="palm">
    <inertial><origin xyz="0 0 -0.01"/><mass value="0.05"/><inertia ixx="2e-05" iyy="2e-05" izz="4e-05" ixy="0" ixz="0" iyz="0"/></inertial>
    <visual><origin xyz="0 0 -0.01"/><geometry><cylinder radius="0.04" length="0.02"/></geometry><material name="rubber"/></visual>
    <collision><origin xyz="0 0 -0.01"/><geometry><cylinder radius="0.04" length="0.02"/></geometry></collision>
    <contact><stiffness value="5000"/><damping value="50"/></contact>
  </link>

  <!-- Finger 1 -->
  <joint name="spread" type="revolute">
    <parent link="hand"/><child link="knuckle_1"/><origin xyz="0 0.025 0.075"/>
    <axis xyz="0 0 1"/><limit lower="0" upper="3.1416" effort="5" velocity="3"/>
  </joint>
  <link name="knuckle_1">
    <inertial><origin xyz="0.025 0 0"/><mass value="0.1"/><inertia ixx="0.0001" iyy="0.0001" izz="0.0001" ixy="0" ixz="0" iyz="0"/></inertial>
    <visual><origin xyz="0.025 0 0"/><geometry><box size="0.06 0.022 0.018"/></geometry><material name="steel"/></visual>
    <collision><origin xyz="0.03 0 0" rpy="0 1.5707963268 0"/><geometry><capsule radius="0.01" length="0.04"/></geometry></collision>
    <contact><stiffness value="5000"/><damping value="50"/></contact>
  </link>
  <joint name="finger_1" type="revolute">
    <parent link="knuckle_1"/><child link="inner_1"/><origin xyz="0.05 0 0"/>
    <axis xyz="0 -1 0"/><limit lower="0" upper="2.4435" effort="10" velocity="2.4"/>
  </joint>
  <link name="inner_1">
    <inertial><origin xyz="0.035 0 0"/><mass value="0.06"/><inertia ixx="0.0001" iyy="0.0001" izz="0.0001" ixy="0" ixz="0" iyz="0"/></inertial>
    <visual><origin xyz="0.035 0 0"/><geometry><box size="0.08 0.022 0.018"/></geometry><material name="steel"/></visual>
    <collision><origin xyz="0.035 0 0" rpy="0 1.5707963268 0"/><geometry><capsule radius="0.01" length="0.07"/></geometry></collision>
    <contact><stiffness value="5000"/><damping value="50"/></contact>
  </link>
  <joint name="tip_1" type="revolute">
    <parent link="inner_1"/><child link="outer_1"/><origin xyz="0.07 0 0" rpy="0 -0.733 0"/>
    <axis xyz="0 -1 0"/><limit lower="0" upper="0.8378" effort="10" velocity="0.8"/><mimic joint="finger_1" multiplier="0.3333"/>
  </joint>
  <link name="outer_1">
    <inertial><origin xyz="0.025 0 0"/><mass value="0.04"/><inertia ixx="0.0001" iyy="0.0001" izz="0.0001" ixy="0" ixz="0" iyz="0"/></inertial>
    <visual><origin xyz="0.028 0 0"/><geometry><box size="0.062 0.022 0.018"/></geometry><material name="steel"/></visual>
    <collision><origin xyz="0.025 0 0" rpy="0 1.5707963268 0"/><geometry><capsule radius="0.01" length="0.05"/></geometry></collision>
    <contact><stiffness value="5000"/><damping value="50"/></contact>
  </link>

  <!-- Finger 2 -->
  <joint name="spread_2" type="revolute">
    <parent link="hand"/><child link="knuckle_2"/><origin xyz="0 -0.025 0.075"/>
    <axis xyz="0 0 -1"/><limit lower="0" upper="3.1416" effort="5" velocity="3"/><mimic joint="spread"/>
  </joint>
  <link name="knuckle_2">
    <inertial><origin xyz="0.025 0 0"/><mass value="0.1"/><inertia ixx="0.0001" iyy="0.0001" izz="0.0001" ixy="0" ixz="0" iyz="0"/></inertial>
    <visual><origin xyz="0.025 0 0"/><geometry><box size="0.06 0.022 0.018"/></geometry><material name="steel"/></visual>
    <collision><origin xyz="0.03 0 0" rpy="0 1.5707963268 0"/><geometry><capsule radius="0.01" length="0.04"/></geometry></collision>
    <contact><stiffness value="5000"/><damping value="50"/></contact>
  </link>
  <joint name="finger_2" type="revolute">
    <parent link="knuckle_2"/><child link="inner_2"/><origin xyz="0.05 0 0"/>
    <axis xyz="0 -1 0"/><limit lower="0" upper="2.4435" effort="10" velocity="2.4"/>
  </joint>
  <link name="inner_2">
    <inertial><origin xyz="0.035 0 0"/><mass value="0.06"/><inertia ixx="0.0001" iyy="0.0001" izz="0.0001" ixy="0" ixz="0" iyz="0"/></inertial>
    <visual><origin xyz="0.035 0 0"/><geometry><box size="0.08 0.022 0.018"/></geometry><material name="steel"/></visual>
    <collision><origin xyz="0.035 0 0" rpy="0 1.5707963268 0"/><geometry><capsule radius="0.01" length="0.07"/></geometry></collision>
    <contact><stiffness value="5000"/><damping value="50"/></contact>
  </link>
  <joint name="tip_2" type="revolute">
    <parent link="inner_2"/><child link="outer_2"/><origin xyz="0.07 0 0" rpy="0 -0.733 0"/>
    <axis xyz="0 -1 0"/><limit lower="0" upper="0.8378" effort="10" velocity="0.8"/><mimic joint="finger_2" multiplier="0.3333"/>
  </joint>
  <link name="outer_2">
    <inertial><origin xyz="0.025 0 0"/><mass value="0.04"/><inertia ixx="0.0001" iyy="0.0001" izz="0.0001" ixy="0" ixz="0" iyz="0"/></inertial>
    <visual><origin xyz="0.028 0 0"/><geometry><box size="0.062 0.022 0.018"/></geometry><material name="steel"/></visual>
    <collision><origin xyz="0.025 0 0" rpy="0 1.5707963268 0"/><geometry><capsule radius="0.01" length="0.05"/></geometry></collision>
    <contact><stiffness value="5000"/><damping value="50"/></contact>
  </link>

  <!-- Finger 3 -->
  <joint name="finger_3" type="revolute">
    <parent link="hand"/><child link="inner_3"/><origin xyz="-0.05 0 0.075" rpy="0 0 3.1415926536"/>
    <axis xyz="0 -1 0"/><limit lower="0" upper="2.4435" effort="10" velocity="2.4"/>
  </joint>
  <link name="inner_3">
    <inertial><origin xyz="0.035 0 0"/><mass value="0.06"/><inertia ixx="0.0001" iyy="0.0001" izz="0.0001" ixy="0" ixz="0" iyz="0"/></inertial>
    <visual><origin xyz="0.035 0 0"/><geometry><box size="0.08 0.022 0.018"/></geometry><material name="steel"/></visual>
    <collision><origin xyz="0.035 0 0" rpy="0 1.5707963268 0"/><geometry><capsule radius="0.01" length="0.07"/></geometry></collision>
    <contact><stiffness value="5000"/><damping value="50"/></contact>
  </link>
  <joint name="tip_3" type="revolute">
    <parent link="inner_3"/><child link="outer_3"/><origin xyz="0.07 0 0" rpy="0 -0.733 0"/>
    <axis xyz="0 -1 0"/><limit lower="0" upper="0.8378" effort="10" velocity="0.8"/><mimic joint="finger_3" multiplier="0.3333"/>
  </joint>
  <link name="outer_3">
    <inertial><origin xyz="0.025 0 0"/><mass value="0.04"/><inertia ixx="0.0001" iyy="0.0001" izz="0.0001" ixy="0" ixz="0" iyz="0"/></inertial>
    <visual><origin xyz="0.028 0 0"/><geometry><box size="0.062 0.022 0.018"/></geometry><material name="steel"/></visual>
    <collision><origin xyz="0.025 0 0" rpy="0 1.5707963268 0"/><geometry><capsule radius="0.01" length="0.05"/></geometry></collision>
    <contact><stiffness value="5000"/><damping value="50"/></contact>
  </link>
</robot>
