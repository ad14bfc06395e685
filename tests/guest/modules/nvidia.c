/*
 * Stands in for NVIDIA's driver: its name, version, device nodes and PCI binding.
 * Two files under /sys/module/nvidia/parameters inject faults:
 *
 *   printk   what is written here is logged as a kernel message (facility 0)
 *   wedged   while it is 1, a read of a device node sleeps uninterruptibly
 */
#include <linux/fs.h>
#include <linux/module.h>
#include <linux/pci.h>
#include <linux/proc_fs.h>
#include <linux/seq_file.h>
#include <linux/wait.h>

#define VERSION "580.65.06"
#define BANNER "NVIDIA UNIX x86_64 Kernel Module  " VERSION "  Sun Jul 27 07:14:19 UTC 2025"
#define NV_MAJOR 195
#define CTL_MINOR 255
#define GPUS 2

static struct class *nodes;
static bool wedged;
static DECLARE_WAIT_QUEUE_HEAD(released);

/* The other stand-ins call this, which makes them depend on this module. */
const char *nvidia_version(void)
{
	return VERSION;
}
EXPORT_SYMBOL(nvidia_version);

static int set_printk(const char *line, const struct kernel_param *param)
{
	int length = strlen(line);

	if (length && line[length - 1] == '\n')
		length--;
	pr_warn("%.*s\n", length, line);
	return 0;
}
module_param_call(printk, set_printk, NULL, NULL, 0200);

static int set_wedged(const char *value, const struct kernel_param *param)
{
	int error = param_set_bool(value, param);

	wake_up_all(&released);
	return error;
}
module_param_call(wedged, set_wedged, param_get_bool, &wedged, 0644);

static ssize_t read_node(struct file *file, char __user *buffer, size_t size, loff_t *offset)
{
	wait_event(released, !wedged);
	return 0;
}

static const struct file_operations operations = { .owner = THIS_MODULE, .read = read_node };

static int probe(struct pci_dev *dev, const struct pci_device_id *id)
{
	return 0;
}

static const struct pci_device_id ids[] = { { PCI_DEVICE(PCI_VENDOR_ID_NVIDIA, 0x2330) }, {} };
static struct pci_driver driver = { .name = "nvidia", .id_table = ids, .probe = probe };

static int show_version(struct seq_file *file, void *unused)
{
	seq_puts(file, "NVRM version: " BANNER "\n");
	return 0;
}

static char *open_to_all(struct device *dev, umode_t *mode)
{
	if (mode)
		*mode = 0666;
	return NULL;
}

static int __init nvidia_init(void)
{
	int error, gpu;

	error = register_chrdev(NV_MAJOR, "nvidia", &operations);
	if (error)
		return error;
	error = pci_register_driver(&driver);
	if (error)
		goto no_driver;
	nodes = class_create(THIS_MODULE, "nvidia");
	error = PTR_ERR_OR_ZERO(nodes);
	if (error)
		goto no_class;
	nodes->devnode = open_to_all;
	device_create(nodes, NULL, MKDEV(NV_MAJOR, CTL_MINOR), NULL, "nvidiactl");
	for (gpu = 0; gpu < GPUS; gpu++)
		device_create(nodes, NULL, MKDEV(NV_MAJOR, gpu), NULL, "nvidia%d", gpu);
	proc_create_single("version", 0444, proc_mkdir("driver/nvidia", NULL), show_version);
	pr_warn("NVRM: loading " BANNER "\n");
	return 0;

no_class:
	pci_unregister_driver(&driver);
no_driver:
	unregister_chrdev(NV_MAJOR, "nvidia");
	return error;
}

static void __exit nvidia_exit(void)
{
	int gpu;

	remove_proc_subtree("driver/nvidia", NULL);
	for (gpu = 0; gpu < GPUS; gpu++)
		device_destroy(nodes, MKDEV(NV_MAJOR, gpu));
	device_destroy(nodes, MKDEV(NV_MAJOR, CTL_MINOR));
	class_destroy(nodes);
	pci_unregister_driver(&driver);
	unregister_chrdev(NV_MAJOR, "nvidia");
}

module_init(nvidia_init);
module_exit(nvidia_exit);
MODULE_VERSION(VERSION);
MODULE_LICENSE("GPL");
