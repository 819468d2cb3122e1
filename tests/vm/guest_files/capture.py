"""Prints the first datagrams that wlan0 transmits after a command, and those that the peer receives.

Usage: capture.py FRAME_COUNT COMMAND...
"""

import json
import os
import select
import socket
import struct
import subprocess
import sys
import time
from pathlib import Path

PORT = 47474
ETH_P_ALL = 3
RADIOTAP_RATE_OFFSET = 17  # in hwsim's fixed header; the unit is 0.5 Mbit/s on a 20 MHz channel
LLC_IPV4 = bytes.fromhex("aaaa030000000800")

monitor = socket.socket(socket.AF_PACKET, socket.SOCK_RAW, socket.htons(ETH_P_ALL))
monitor.bind(("hwsim0", 0))
with Path("/proc/self/ns/net").open() as own_namespace, Path("/run/netns/peer").open() as peer_namespace:
    os.setns(peer_namespace)
    receiver = socket.socket(type=socket.SOCK_DGRAM)
    receiver.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
    receiver.bind(("", PORT))
    os.setns(own_namespace)

subprocess.run(sys.argv[2:], check=True)
mac = bytes.fromhex(Path("/sys/class/net/wlan0/address").read_text().replace(":", ""))
transmitted, received, source_address = [], [], None
deadline_s = time.monotonic() + 120
while (timeout_s := deadline_s - time.monotonic()) > 0:
    readable = select.select([monitor, receiver], [], [], timeout_s)[0]
    if receiver in readable:
        received.append(receiver.recvfrom(2000))
    if monitor in readable:
        packet = monitor.recv(4000)
        frame = packet[struct.unpack_from("<H", packet, 2)[0] :]
        ip_packet = frame.partition(LLC_IPV4)[2]
        if frame[10:16] == mac and ip_packet[22:24] == PORT.to_bytes(2):
            source_address = socket.inet_ntoa(ip_packet[12:16])
            transmitted.append({"rate": packet[RADIOTAP_RATE_OFFSET] / 2, "payload": ip_packet[28:].hex()})
            if len(transmitted) == int(sys.argv[1]):
                deadline_s = time.monotonic() + 2  # for the last reception
payloads = [payload.hex() for payload, (address, _) in received if address == source_address]
print(json.dumps({"transmitted": transmitted[: int(sys.argv[1])], "received": payloads}))
