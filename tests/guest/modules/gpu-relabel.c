/*
 * Makes every virtio entropy device look like an H100 to the kernel, sysfs and udev.
 * It is loaded before virtio_pci, so no driver is bound yet. Configuration space keeps the virtio ids.
 */
#include <linux/module.h>
#include <linux/pci.h>

#define VIRTIO_RNG 0x1044

static void relabel(struct pci_dev *dev)
{
	if (dev->vendor != PCI_VENDOR_ID_REDHAT_QUMRANET || dev->device != VIRTIO_RNG)
		return;
	dev->vendor = dev->subsystem_vendor = PCI_VENDOR_ID_NVIDIA;
	dev->device = 0x2330;
	dev->subsystem_device = 0x16c1;
	dev->class = PCI_CLASS_DISPLAY_3D << 8;
}

/* A rescan gets here before the uevent is sent and before drivers are matched. */
static int on_bus_event(struct notifier_block *block, unsigned long event, void *dev)
{
	if (event == BUS_NOTIFY_ADD_DEVICE)
		relabel(to_pci_dev(dev));
	return NOTIFY_OK;
}

static struct notifier_block notifier = { .notifier_call = on_bus_event };

static int __init relabel_init(void)
{
	struct pci_dev *dev = NULL;

	for_each_pci_dev(dev)
		relabel(dev);
	return bus_register_notifier(&pci_bus_type, &notifier);
}

module_init(relabel_init);
MODULE_LICENSE("GPL");
