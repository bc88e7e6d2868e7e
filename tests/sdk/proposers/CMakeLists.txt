# Proposers of other kinds than the shipped ones, to show that the installed SDK is wide enough.
cmake_minimum_required(VERSION 3.25)
project(TestProposers LANGUAGES CXX)

find_package(Outrider REQUIRED)
outrider_add_plugin(outsiders PROTO outsiders.proto SOURCES outsiders.cc)
