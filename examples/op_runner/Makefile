include config.mk

CXXFLAGS ?= -O2

build/op_runner: main.cpp config.mk
	mkdir -p build
	$(CXX) -std=c++20 $(CXXFLAGS) $(TORCH_FLAGS) main.cpp -o $@ $(TORCH_LIBRARIES)
