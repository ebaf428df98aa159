"""Sends and answers TCP probes, bulk transfers and RDMA writes."""
