/* The stand-in device's memory. A program maps it twice: where it has its buffers, which the processor
 * cannot touch, and DEVICE_BYTES further on, for the accelerator's copies. */
#ifndef DEVICE_MEMORY_H
#define DEVICE_MEMORY_H

#define DEVICE_START ((char *)0x200000000000)
enum { DEVICE_BYTES = 16 << 20 };

#endif
