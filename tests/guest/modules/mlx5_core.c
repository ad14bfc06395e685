/*
 * Makes every emulated 82545EM look like a Mellanox adapter under a driver named mlx5_core.
 * The probe, the removal and the interface are those of the kernel's e1000, which must be loaded first.
 */
#include <linux/module.h>
#include <linux/pci.h>

#define I82545EM 0x100f

static const struct pci_device_id ids[] = { { PCI_DEVICE(PCI_VENDOR_ID_MELLANOX, I82545EM) }, {} };
static struct pci_driver driver = { .name = "mlx5_core", .id_table = ids };

static int __init stand_in_init(void)
{
	struct device_driver *real = driver_find("e1000", &pci_bus_type);
	struct pci_dev *dev = NULL;

	if (!real)
		return -ENODEV;
	driver.probe = to_pci_driver(real)->probe;
	driver.remove = to_pci_driver(real)->remove;
	for_each_pci_dev(dev) {
		if (dev->vendor == PCI_VENDOR_ID_INTEL && dev->device == I82545EM) {
			device_release_driver(&dev->dev);
			dev->vendor = PCI_VENDOR_ID_MELLANOX;
		}
	}
	return pci_register_driver(&driver);
}

static void __exit stand_in_exit(void)
{
	pci_unregister_driver(&driver);
}

module_init(stand_in_init);
module_exit(stand_in_exit);
MODULE_LICENSE("GPL");
