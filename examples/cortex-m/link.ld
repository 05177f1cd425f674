/* Arm's MPS2 boards. For another, define flash_start and ram_start ahead of this script. */
ENTRY(on_reset)

SECTIONS {
  .vectors 0 : { KEEP(*(.vectors)) }

  . = DEFINED(flash_start) ? flash_start : .;
  .text : { *(.text .text.* .rodata .rodata.*) }
  .ARM.exidx : { *(.ARM.exidx*) }
  data_image = ALIGN(8);

  . = DEFINED(ram_start) ? ram_start : 0x20000000;
  .data : AT(data_image) {
    data_start = .;
    *(.data .data.*)
    data_end = .;
  }
  .bss (NOLOAD) : AT(ADDR(.bss)) {
    bss_start = .;
    *(.bss .bss.* COMMON)
    bss_end = .;
  }
  stack_top = ALIGN(8) + 8K;
}
