<robot name="so101">
  <link name="base">
    <visual><origin xyz="0.012 0 0.03" /><geometry><sphere radius="0.045" /></geometry><material name="base"><color rgba="0.92 0.9 0.85 1" /></material></visual>
    <collision><origin xyz="0.012 0 0.03" /><geometry><sphere radius="0.045" /></geometry></collision>
    <inertial><origin xyz="0.014 0 0.033" /><mass value="0.147" /><inertia ixx="0.00012" iyy="0.00014" izz="0.00013" ixy="0" ixz="0" iyz="0" /></inertial>
  </link>
  <joint name="shoulder_pan" type="revolute">
    <parent link="base" />
    <child link="shoulder" />
    <origin xyz="0.03884 0 0.0624" />
    <axis xyz="0 0 -1" />
    <limit lower="-1.92" upper="1.92" effort="2.9" velocity="4.7" />
  </joint>
  <link name="shoulder">
    <visual><origin xyz="0.028 0 0.035" /><geometry><capsule radius="0.027" length="0.04" /></geometry><material name="shoulder"><color rgba="0.92 0.9 0.85 1" /></material></visual>
    <collision><origin xyz="0.028 0 0.035" /><geometry><capsule radius="0.027" length="0.04" /></geometry></collision>
    <inertial><origin xyz="0.031 0 0.025" /><mass value="0.1" /><inertia ixx="8e-05" iyy="8e-05" izz="2.4e-05" ixy="0" ixz="0" iyz="0" /></inertial>
  </link>
  <joint name="shoulder_lift" type="revolute">
    <parent link="shoulder" />
    <child link="upper_arm" />
    <origin xyz="0.03039 0 0.0542" />
    <axis xyz="0 1 0" />
    <limit lower="-1.745" upper="1.745" effort="2.9" velocity="4.7" />
  </joint>
  <link name="upper_arm">
    <visual><origin xyz="0.004 0 0.058" /><geometry><capsule radius="0.026" length="0.11" /></geometry><material name="upper_arm"><color rgba="0.92 0.9 0.85 1" /></material></visual>
    <collision><origin xyz="0.004 0 0.058" /><geometry><capsule radius="0.026" length="0.11" /></geometry></collision>
    <inertial><origin xyz="0.008 0 0.09" /><mass value="0.103" /><inertia ixx="0.00015" iyy="0.00014" izz="4e-05" ixy="0" ixz="0" iyz="0" /></inertial>
  </link>
  <joint name="elbow_flex" type="revolute">
    <parent link="upper_arm" />
    <child link="forearm" />
    <origin xyz="0.028 0 0.11257" />
    <axis xyz="0 1 0" />
    <limit lower="-1.69" upper="1.69" effort="2.9" velocity="4.7" />
  </joint>
  <link name="forearm">
    <visual><origin xyz="0.067 0 0.003" rpy="0 1.5707963268 0" /><geometry><capsule radius="0.025" length="0.134" /></geometry><material name="forearm"><color rgba="0.92 0.9 0.85 1" /></material></visual>
    <collision><origin xyz="0.067 0 0.003" rpy="0 1.5707963268 0" /><geometry><capsule radius="0.025" length="0.134" /></geometry></collision>
    <inertial><origin xyz="0.098 0 0.003" /><mass value="0.104" /><inertia ixx="3e-05" iyy="0.00016" izz="0.00015" ixy="0" ixz="0" iyz="0" /></inertial>
  </link>
  <joint name="wrist_flex" type="revolute">
    <parent link="forearm" />
    <child link="wrist" />
    <origin xyz="0.1349 0 0.0052" />
    <axis xyz="0 1 0" />
    <limit lower="-1.658" upper="1.658" effort="2.9" velocity="4.7" />
  </joint>
  <link name="wrist">
    <visual><origin xyz="0.03 0.004 0" rpy="0 1.5707963268 0" /><geometry><capsule radius="0.026" length="0.03" /></geometry><material name="wrist"><color rgba="0.92 0.9 0.85 1" /></material></visual>
    <collision><origin xyz="0.03 0.004 0" rpy="0 1.5707963268 0" /><geometry><capsule radius="0.026" length="0.03" /></geometry></collision>
    <inertial><origin xyz="0.039 0.01 0" /><mass value="0.079" /><inertia ixx="2.5e-05" iyy="2.1e-05" izz="3.7e-05" ixy="0" ixz="0" iyz="0" /></inertial>
  </link>
  <joint name="wrist_roll" type="revolute">
    <parent link="wrist" />
    <child link="jaw" />
    <origin xyz="0.0611 -0.00018 0" rpy="0.04868 0 0" />
    <axis xyz="-1 0 0" />
    <limit lower="-2.744" upper="2.841" effort="2.9" velocity="4.7" />
  </joint>
  <link name="jaw">
    <visual><origin xyz="0.022 0 0" rpy="0 1.5707963268 0" /><geometry><capsule radius="0.027" length="0.01" /></geometry><material name="jaw"><color rgba="0.1 0.1 0.1 1" /></material></visual>
    <collision><origin xyz="0.022 0 0" rpy="0 1.5707963268 0" /><geometry><capsule radius="0.027" length="0.01" /></geometry></collision>
    <visual><origin xyz="0.066 0 -0.014" rpy="0 1.5707963268 0" /><geometry><capsule radius="0.01" length="0.044" /></geometry><material name="jaw"><color rgba="0.1 0.1 0.1 1" /></material></visual>
    <collision><origin xyz="0.066 0 -0.014" rpy="0 1.5707963268 0" /><geometry><capsule radius="0.01" length="0.044" /></geometry></collision>
    <inertial><origin xyz="0.025 0 0" /><mass value="0.087" /><inertia ixx="3.5e-05" iyy="4.3e-05" izz="2.8e-05" ixy="0" ixz="0" iyz="0" /></inertial>
    <contact><stiffness value="5000" /><damping value="50" /></contact>
  </link>
  <joint name="tip_mount" type="fixed">
    <parent link="jaw" />
    <child link="tip" />
    <origin xyz="0.09813 -0.00022 -0.0079" rpy="0 1.5707963268 0" />
  </joint>
  <link name="tip">
    <inertial><origin xyz="0 0 0" /><mass value="0.002" /><inertia ixx="1e-07" iyy="1e-07" izz="1e-07" ixy="0" ixz="0" iyz="0" /></inertial>
  </link>
  <joint name="gripper" type="revolute">
    <parent link="jaw" />
    <child link="moving_jaw" />
    <origin xyz="0.0234 0 0.0202" />
    <axis xyz="0 -1 0" />
    <limit lower="-0.1745" upper="1.745" effort="2.9" velocity="4.7" />
  </joint>
  <link name="moving_jaw">
    <visual><origin xyz="0.045 0 -0.004" rpy="0 1.5707963268 0" /><geometry><capsule radius="0.009" length="0.056" /></geometry><material name="moving_jaw"><color rgba="0.92 0.9 0.85 1" /></material></visual>
    <collision><origin xyz="0.045 0 -0.004" rpy="0 1.5707963268 0" /><geometry><capsule radius="0.009" length="0.056" /></geometry></collision>
    <inertial><origin xyz="0.03 0 -0.002" /><mass value="0.012" /><inertia ixx="2e-06" iyy="7e-06" izz="5e-06" ixy="0" ixz="0" iyz="0" /></inertial>
    <contact><stiffness value="5000" /><damping value="50" /></contact>
  </link>
  <joint name="palm_mount" type="fixed">
    <parent link="moving_jaw" />
    <child link="palm" />
    <origin xyz="0.092 0 -0.004" rpy="0 1.5707963268 0" />
  </joint>
  <link name="palm">
    <visual><origin xyz="0 0 -0.005" /><geometry><cylinder radius="0.013" length="0.01" /></geometry><material name="palm"><color rgba="0.3 0.3 0.32 1" /></material></visual>
    <collision><origin xyz="0 0 -0.005" /><geometry><cylinder radius="0.013" length="0.01" /></geometry></collision>
    <inertial><origin xyz="0 0 -0.005" /><mass value="0.008" /><inertia ixx="1e-06" iyy="1e-06" izz="1e-06" ixy="0" ixz="0" iyz="0" /></inertial>
    <contact><stiffness value="5000" /><damping value="50" /></contact>
  </link>
</robot>
