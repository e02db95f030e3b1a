<?xml version="1.0"?>
<!-- A Franka Emika Panda, as `deploy init` writes it from franka_panda in pybullet_data (Apache-2.0), whose frames,
     masses and meshes it has. The rig file holds the limits that are enforced. -->
<robot name="panda">
  <link name="panda_link0">
    <visual><geometry><mesh filename="package://pybullet_data/franka_panda/meshes/collision/link0.obj" /></geometry><material name="panda_link0"><color rgba="1 1 1 1" /></material></visual>
    <collision><origin xyz="-0.02881 -0.00012 0.03595" rpy="0 1.0881 -0.00253289" /><geometry><capsule radius="0.10549" length="0.06384" /></geometry></collision>
    <inertial><origin xyz="0 0 0.05" /><mass value="2.9" /><inertia ixx="0.024763" ixy="0" ixz="0" iyy="0.0312873" iyz="0" izz="0.0280679" /></inertial>
  </link>
  <joint name="panda_joint1" type="revolute">
    <origin rpy="0 0 0" xyz="0 0 0.333" />
    <parent link="panda_link0" />
    <child link="panda_link1" />
    <axis xyz="0 0 1" />
    <limit effort="87" lower="-2.9671" upper="2.9671" velocity="2.1750" />
  </joint>
  <link name="panda_link1">
    <visual><geometry><mesh filename="package://pybullet_data/franka_panda/meshes/collision/link1.obj" /></geometry><material name="panda_link1"><color rgba="1 1 1 1" /></material></visual>
    <collision><origin xyz="0.00012 -0.0272 -0.06873" rpy="0 0.356026 -1.57667" /><geometry><capsule radius="0.07627" length="0.15291" /></geometry></collision>
    <inertial><origin xyz="0 -0.04 -0.05" /><mass value="2.7" /><inertia ixx="0.029228" ixy="0" ixz="0" iyy="0.024952" iyz="0" izz="0.0147898" /></inertial>
  </link>
  <joint name="panda_joint2" type="revolute">
    <origin rpy="-1.57079632679 0 0" xyz="0 0 0" />
    <parent link="panda_link1" />
    <child link="panda_link2" />
    <axis xyz="0 0 1" />
    <limit effort="87" lower="-1.8326" upper="1.8326" velocity="2.1750" />
  </joint>
  <link name="panda_link2">
    <visual><geometry><mesh filename="package://pybullet_data/franka_panda/meshes/collision/link2.obj" /></geometry><material name="panda_link2"><color rgba="1 1 1 1" /></material></visual>
    <collision><origin xyz="-0.00029 -0.07032 0.02731" rpy="0 1.22212 1.56823" /><geometry><capsule radius="0.07629" length="0.15452" /></geometry></collision>
    <inertial><origin rpy="0 0 0" xyz="0 -0.04 0.06" /><mass value="2.73" /><inertia ixx="0.1" ixy="0" ixz="0" iyy="0.1" iyz="0" izz="0.1" /></inertial>
  </link>
  <joint name="panda_joint3" type="revolute">
    <origin rpy="1.57079632679 0 0" xyz="0 -0.316 0" />
    <parent link="panda_link2" />
    <child link="panda_link3" />
    <axis xyz="0 0 1" />
    <limit effort="87" lower="-2.9671" upper="2.9671" velocity="2.1750" />
  </joint>
  <link name="panda_link3">
    <visual><geometry><mesh filename="package://pybullet_data/franka_panda/meshes/collision/link3.obj" /></geometry><material name="panda_link3"><color rgba="1 1 1 1" /></material></visual>
    <collision><origin xyz="0.04285 0.02159 -0.04139" rpy="0 0.826502 0.480523" /><geometry><capsule radius="0.06959" length="0.12299" /></geometry></collision>
    <inertial><origin xyz="0.01 0.01 -0.05" /><mass value="2.04" /><inertia ixx="0.0139853" ixy="0" ixz="0" iyy="0.0165994" iyz="0" izz="0.0137526" /></inertial>
  </link>
  <joint name="panda_joint4" type="revolute">
    <origin rpy="1.57079632679 0 0" xyz="0.0825 0 0" />
    <parent link="panda_link3" />
    <child link="panda_link4" />
    <axis xyz="0 0 1" />
    <limit effort="87" lower="-3.1416" upper="0.0" velocity="2.1750" />
  </joint>
  <link name="panda_link4">
    <visual><geometry><mesh filename="package://pybullet_data/franka_panda/meshes/collision/link4.obj" /></geometry><material name="panda_link4"><color rgba="1 1 1 1" /></material></visual>
    <collision><origin xyz="-0.04058 0.04172 0.02164" rpy="0 1.22869 -0.795381" /><geometry><capsule radius="0.0697" length="0.1244" /></geometry></collision>
    <inertial><origin xyz="-0.03 0.03 0.02" /><mass value="2.08" /><inertia ixx="0.0143135" ixy="0" ixz="0" iyy="0.0141861" iyz="0" izz="0.0171258" /></inertial>
  </link>
  <joint name="panda_joint5" type="revolute">
    <origin rpy="-1.57079632679 0 0" xyz="-0.0825 0.384 0" />
    <parent link="panda_link4" />
    <child link="panda_link5" />
    <axis xyz="0 0 1" />
    <limit effort="12" lower="-2.9671" upper="2.9671" velocity="2.6100" />
  </joint>
  <link name="panda_link5">
    <visual><geometry><mesh filename="package://pybullet_data/franka_panda/meshes/collision/link5.obj" /></geometry><material name="panda_link5"><color rgba="1 1 1 1" /></material></visual>
    <collision><origin xyz="2e-05 0.03718 -0.12062" rpy="0 0.212855 1.57277" /><geometry><capsule radius="0.06779" length="0.25197" /></geometry></collision>
    <inertial><origin rpy="0 0 0" xyz="0 0.04 -0.12" /><mass value="3" /><inertia ixx="0.1" ixy="0" ixz="0" iyy="0.1" iyz="0" izz="0.1" /></inertial>
  </link>
  <joint name="panda_joint6" type="revolute">
    <origin rpy="1.57079632679 0 0" xyz="0 0 0" />
    <parent link="panda_link5" />
    <child link="panda_link6" />
    <axis xyz="0 0 1" />
    <limit effort="12" lower="-0.0873" upper="3.8223" velocity="2.6100" />
  </joint>
  <link name="panda_link6">
    <visual><geometry><mesh filename="package://pybullet_data/franka_panda/meshes/collision/link6.obj" /></geometry><material name="panda_link6"><color rgba="1 1 1 1" /></material></visual>
    <collision><origin xyz="0.05358 0.0102 0.00242" rpy="0 1.64273 -0.0664357" /><geometry><capsule radius="0.0748" length="0.06735" /></geometry></collision>
    <inertial><origin xyz="0.04 0 0" /><mass value="1.3" /><inertia ixx="0.00515518" ixy="0" ixz="0" iyy="0.00766777" iyz="0" izz="0.00765504" /></inertial>
  </link>
  <joint name="panda_joint7" type="revolute">
    <origin rpy="1.57079632679 0 0" xyz="0.088 0 0" />
    <parent link="panda_link6" />
    <child link="panda_link7" />
    <axis xyz="0 0 1" />
    <limit effort="12" lower="-2.9671" upper="2.9671" velocity="2.6100" />
  </joint>
  <link name="panda_link7">
    <visual><geometry><mesh filename="package://pybullet_data/franka_panda/meshes/collision/link7.obj" /></geometry><material name="panda_link7"><color rgba="1 1 1 1" /></material></visual>
    <collision><origin xyz="0.01381 0.01385 0.07744" rpy="0 1.41359 0.789082" /><geometry><capsule radius="0.04967" length="0.05405" /></geometry></collision>
    <inertial><origin xyz="0 0 0.08" /><mass value="0.2" /><inertia ixx="0.00050754" ixy="0" ixz="0" iyy="0.00050627" iyz="0" izz="0.000626434" /></inertial>
    <contact><stiffness value="5000" /><damping value="50" /></contact>
  </link>
  <joint name="panda_joint8" type="fixed">
    <origin rpy="0 0 0" xyz="0 0 0.107" />
    <parent link="panda_link7" />
    <child link="panda_link8" />
  </joint>
  <link name="panda_link8">
    <inertial><origin xyz="0 0 0" /><mass value="0" /><inertia ixx="0" ixy="0" ixz="0" iyy="0" iyz="0" izz="0" /></inertial>
  </link>
  <joint name="panda_hand_joint" type="fixed">
    <parent link="panda_link8" />
    <child link="panda_hand" />
    <origin rpy="0 0 -0.785398163397" xyz="0 0 0" />
  </joint>
  <link name="panda_hand">
    <visual><geometry><mesh filename="package://pybullet_data/franka_panda/meshes/collision/hand.obj" /></geometry><material name="panda_hand"><color rgba="1 1 1 1" /></material></visual>
    <collision><origin xyz="-0.0002 -0.00767 0.02601" rpy="0 1.50096 1.56866" /><geometry><capsule radius="0.04949" length="0.13731" /></geometry></collision>
    <inertial><origin xyz="0 0 0.04" /><mass value="0.81" /><inertia ixx="0.00455357" ixy="0" ixz="0" iyy="0.00146074" iyz="0" izz="0.00442326" /></inertial>
    <contact><stiffness value="5000" /><damping value="50" /></contact>
  </link>
  <joint name="panda_finger_joint1" type="prismatic">
    <parent link="panda_hand" />
    <child link="panda_leftfinger" />
    <origin rpy="0 0 0" xyz="0 0 0.0584" />
    <axis xyz="0 1 0" />
    <limit effort="20" lower="0.0" upper="0.04" velocity="0.2" />
  </joint>
  <link name="panda_leftfinger">
    <visual><geometry><mesh filename="package://pybullet_data/franka_panda/meshes/collision/finger.obj" /></geometry><material name="panda_leftfinger"><color rgba="1 1 1 1" /></material></visual>
    <collision><origin xyz="7e-05 0.0125 0.02321" rpy="0 0.0970803 -1.55231" /><geometry><capsule radius="0.01646" length="0.03971" /></geometry></collision>
    <inertial><origin xyz="0 0.01 0.02" /><mass value="0.1" /><inertia ixx="5.49992e-05" ixy="0" ixz="0" iyy="5.28034e-05" iyz="0" izz="2.03361e-05" /></inertial>
    <contact><stiffness value="5000" /><damping value="50" /></contact>
  </link>
  <joint name="panda_finger_joint2" type="prismatic">
    <parent link="panda_hand" />
    <child link="panda_rightfinger" />
    <origin rpy="0 0 0" xyz="0 0 0.0584" />
    <axis xyz="0 -1 0" />
    <mimic joint="panda_finger_joint1" />
    <limit lower="1" upper="-1" effort="0" velocity="0" />
  </joint>
  <link name="panda_rightfinger">
    <visual><origin rpy="0 0 3.14159265359" xyz="0 0 0" /><geometry><mesh filename="package://pybullet_data/franka_panda/meshes/collision/finger.obj" /></geometry><material name="panda_rightfinger"><color rgba="1 1 1 1" /></material></visual>
    <collision><origin xyz="-2e-05 -0.01158 0.02294" rpy="0 0.157525 1.58525" /><geometry><capsule radius="0.01687" length="0.03635" /></geometry></collision>
    <inertial><origin xyz="0 -0.01 0.02" /><mass value="0.1" /><inertia ixx="5.33781e-05" ixy="0" ixz="0" iyy="4.99473e-05" iyz="0" izz="2.24968e-05" /></inertial>
    <contact><stiffness value="5000" /><damping value="50" /></contact>
  </link>
  <joint name="panda_grasptarget_hand" type="fixed">
    <parent link="panda_hand" />
    <child link="panda_grasptarget" />
    <origin rpy="0 0 0" xyz="0 0 0.105" />
  </joint>
  <link name="panda_grasptarget">
    <inertial><origin xyz="0 0 0" /><mass value="0" /><inertia ixx="0" ixy="0" ixz="0" iyy="0" iyz="0" izz="0" /></inertial>
  </link>
  <joint name="pad" type="fixed">
    <parent link="panda_leftfinger" />
    <child link="pad" />
    <origin xyz="0.00011 0.01058 0.06943" rpy="0 0 -2.3154" />
  </joint>
  <link name="pad">
    <collision><origin xyz="0 0 -0.005" /><geometry><cylinder radius="0.04" length="0.01" /></geometry></collision>
    <visual><origin xyz="0 0 -0.005" /><geometry><cylinder radius="0.04" length="0.01" /></geometry><material name="pad"><color rgba="0.08 0.08 0.08 1" /></material></visual>
    <inertial><origin xyz="0 0 -0.005" /><mass value="0.03" /><inertia ixx="1.625e-05" ixy="0" ixz="0" iyy="1.625e-05" iyz="0" izz="3.2e-05" /></inertial>
    <contact><stiffness value="5000" /><damping value="50" /></contact>
  </link>
</robot>
