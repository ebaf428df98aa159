"""Constructed RDMA machines, sysfs trees and Soft-RoCE guests."""
